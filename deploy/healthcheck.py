"""The images' health check. Imports none of Queuescope, since it starts every few seconds."""

import os
import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(os.environ["QUEUESCOPE_PORT"]), timeout=4)
try:
    connection.request("GET", "/readyz")
    response = connection.getresponse()
    print(response.read().decode())
except OSError as error:
    sys.exit(f"The service does not answer: {error}")
sys.exit(response.status != 200)
