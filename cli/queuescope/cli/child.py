"""One service under `queuescope up`. What it prints on stdout is why it refuses to run."""

import os
import sys

from queuescope.cli.services import run_named_service
from queuescope.shared.base.errors import QueuescopeError, Unavailable
from queuescope.shared.base.settings import Settings

SETTINGS_VARIABLE = "QUEUESCOPE_CHILD_SETTINGS"
REFUSED_EXIT_CODE = 78

if __name__ == "__main__":
    try:
        run_named_service(sys.argv[1], Settings.model_validate_json(os.environ.pop(SETTINGS_VARIABLE)))
    except Unavailable as error:
        sys.exit(str(error))
    except QueuescopeError as error:
        print(error)
        sys.exit(REFUSED_EXIT_CODE)
