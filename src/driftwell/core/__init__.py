"""What all other packages build on."""

import time

# Source that changes after this may differ from the code that is running.
IMPORTED_AT = time.time()
# Each store of compiled code holds at most so many bytes.
LARGEST_CACHE = 2**27
