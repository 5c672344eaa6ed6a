"""Size limits. Clients keep within them, and the server refuses requests that exceed them."""

BUNDLE_BYTES = 50_000_000
BUNDLE_FILES = 20_000
UNPACKED_BYTES = 250_000_000

BODY_BYTES = 8_000_000
JSON_DEPTH = 24
SOURCE_CHARACTERS = 1_000_000
SETTINGS_CHARACTERS = 100_000
NAME_CHARACTERS = 200
SEARCH_CHARACTERS = 300
NOTE_CHARACTERS = 20_000
TAGS_PER_RUN = 50
GRID_RUNS = 500
CAUSE_CHARACTERS = 2_000
TRACEBACK_CHARACTERS = 50_000

EVENTS_PER_BATCH = 5_000
EVENT_CHARACTERS = 200_000
SERIES_PER_RUN = 2_000
COLUMNS_PER_SERIES = 200
HISTOGRAM_BINS = 512
CONSOLE_CHARACTERS = 5_000_000

#: A stored file is split into pieces of this size, each identified by its SHA-256.
PIECE_BYTES = 8_000_000
#: The pieces of all the files that one request adds, which comes to 400 GB.
PIECES_AT_ONCE = 50_000
#: Small pieces are sent together, up to this many in a request.
PIECES_PER_REQUEST = 1000
FILES_PER_RUN = 10_000
#: Earlier versions of images and logged media. They do not count towards `FILES_PER_RUN`.
OLD_IMAGES_PER_RUN = 10_000
FILE_NAME_CHARACTERS = 500
CAPTION_CHARACTERS = 2_000
