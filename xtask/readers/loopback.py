"""HTTP to the suites' servers. They are on loopback, so a proxy in the environment must not get the requests."""

import urllib.request

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
