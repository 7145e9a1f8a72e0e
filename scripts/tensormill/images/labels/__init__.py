"""Labels, from class folders, label files and the ImageNet devkit."""
