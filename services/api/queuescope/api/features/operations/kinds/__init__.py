"""The kinds of operation. A new one is a file here, a line below, and its name in `KindName`."""

from queuescope.api.features.operations.kinds.base import OperationKind
from queuescope.api.features.operations.kinds.cancel import CancelKind
from queuescope.api.features.operations.kinds.census import CensusKind
from queuescope.api.features.operations.kinds.delete import DeleteKind
from queuescope.api.features.operations.kinds.move import MoveKind
from queuescope.api.features.operations.kinds.purge import PurgeKind
from queuescope.api.features.operations.kinds.retry import RetryKind
from queuescope.api.features.operations.kinds.undo import UndoKind
from queuescope.api.features.operations.models import KindName

KINDS: dict[KindName, OperationKind] = {
    "delete": DeleteKind(),
    "move": MoveKind(),
    "cancel": CancelKind(),
    "purge": PurgeKind(),
    "undo": UndoKind(),
    "census": CensusKind(),
    "retry": RetryKind(),
}
