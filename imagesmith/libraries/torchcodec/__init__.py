"""The facts of TorchCodec."""
