"""The facts and checks of torchvision."""
