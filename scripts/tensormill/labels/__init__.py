"""Labels, from class folders, label files, tables and the ImageNet devkit."""
