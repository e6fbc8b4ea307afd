"""Networks, losses and decoders. They meet the data only through the batch dict."""

import ppdet_yolo.host  # noqa: F401
