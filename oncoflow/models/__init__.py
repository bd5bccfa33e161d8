"""The torch modules: backbones, heads, and the network that joins them. They import only torch and timm."""
