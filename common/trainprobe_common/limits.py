"""The service's stated limits. Clients keep within them, and the server refuses the rest."""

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

#: A stored file is cut into pieces of this size, each named by its SHA-256.
PIECE_BYTES = 8_000_000
#: Of all the files that are stored together, so 400 GB.
PIECES_AT_ONCE = 50_000
#: Small pieces travel together, up to this many in a request.
PIECES_PER_REQUEST = 1000
FILES_PER_RUN = 10_000
#: The earlier versions of images and of logged media, which do not count as files.
OLD_IMAGES_PER_RUN = 10_000
FILE_NAME_CHARACTERS = 500
CAPTION_CHARACTERS = 2_000
