"""What any program needs: files, text, HTTP and the settings of the network."""
