"""Has the suite run in an image, judges the raw results, and issues the certificate."""
