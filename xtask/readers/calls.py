"""How a suite calls a program's methods.

Each line on stdin is a JSON array: the name of a method, and an object with its arguments. Each gets one line on
stdout, `{"Ok": result}` or `{"Err": text}`.
"""

import json
import sys
import traceback

from events import Mismatch


def serve(session: object) -> None:
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"Ok": getattr(session, method)(**arguments)}
        except Mismatch as mismatch:
            answer = {"Err": "\n".join([str(mismatch), *getattr(mismatch, "__notes__", [])])}
        except Exception:
            answer = {"Err": traceback.format_exc()}
        print(json.dumps(answer), flush=True)
