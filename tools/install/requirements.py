"""Print the installed flowpilot's requirements, one a line, except those named: the system provides these."""

import re
import sys
from importlib.metadata import requires

for requirement in requires("flowpilot") or []:
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    if name not in sys.argv[1:] and "extra ==" not in requirement:
        print(requirement)
