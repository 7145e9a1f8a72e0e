"""Copying a result folder to a bucket or another folder, so that it is whole or says it is not."""
