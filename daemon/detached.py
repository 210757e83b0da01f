"""The daemon as a client or `autotuned-daemon start` launches it: nobody's child, and on nobody's pipes."""

import json
import logging.handlers
import os
import sys
from pathlib import Path

from autotuned.base.errors import Error
from autotuned.cache.launch import ORDERS_VARIABLE, Options
from autotuned.cache.location import Location

from .service import LOG_FORMAT, serve

_LOG_BYTES = 1 << 20


def _let_go_of_starter() -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(nowhere.fileno(), sys.stderr.fileno())


def main() -> None:
    if os.fork():
        os._exit(0)
    directory, live, remote, options = json.loads(os.environ.pop(ORDERS_VARIABLE))
    location = Location(Path(directory), Path(live), remote)
    handler = logging.handlers.RotatingFileHandler(location.log, maxBytes=_LOG_BYTES, backupCount=1)
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT, handlers=[handler])
    try:
        serve(location, Options(**options), _let_go_of_starter)
    except Error as error:
        logging.error("%s", error)
        sys.exit(str(error))
    except Exception:
        logging.exception("the daemon failed")
        raise


if __name__ == "__main__":
    main()
