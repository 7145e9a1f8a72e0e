"""An allow-list for pickles of plain data and NumPy arrays."""

from tensormill.core.numpy_pickle import plain_data_allow_list

PLAIN_DATA = plain_data_allow_list()
