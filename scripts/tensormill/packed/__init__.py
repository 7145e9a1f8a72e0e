"""Files that hold many images: archives of archives, Parquet, CIFAR, MNIST and the like."""
