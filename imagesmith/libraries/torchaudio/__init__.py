"""The facts and checks of torchaudio."""
