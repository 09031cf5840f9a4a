"""The facts of torch's DLPack extension, which FlashInfer brings."""
