from tensormill.api.preparing import prepare as prepare
from tensormill.api.reading import Batch as Batch
from tensormill.api.reading import Export as Export
from tensormill.api.reading import Item as Item
from tensormill.api.reading import open_export as open_export
from tensormill.core.errors import UserError as UserError
