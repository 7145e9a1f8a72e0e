"""What every stage needs: errors, atomic writes, digests, manifests and progress."""
