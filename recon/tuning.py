"""Every size at which recon cuts work up or takes another path.

None of these changes a result; they only decide how fast it comes and how much memory it takes. Code reads them as
`tuning.NAME` when it runs, so that the tests can make them all tiny and send small ledgers down the large paths.
Limits that users can meet, such as the number of rules, stand beside the code that enforces them.
"""

# Threads and arrays.
PARALLEL_FROM_ROWS = 60_000  # For fewer rows, handing work to a thread costs more than it saves.
MIN_SLICE_ROWS = 65_536  # A shorter array is not worth cutting.
MAX_SLICE_ROWS = 262_144  # A slice of this length stays in the processor's cache between steps.
PARALLEL_SORT_FROM_ROWS = 131_072

# Keys.
KEY_SLICE_ROWS = 65_536
HASH_FROM_ROWS = 2_000  # At this size, hashing keys and casting them to a Categorical take equally long.
CARDINALITY_SAMPLE_ROWS = 30_000

# Reading.
AMOUNT_SLICE_ROWS = 131_072
SMALL_TEXT_FILE_BYTES = 2**18  # Text files up to this size are parsed together with their neighbours.
TEXT_GROUP_BYTES = 2**25  # The most that is parsed together in that way.
LENIENT_CHUNK_ROWS = 65_536  # Lines at a time, in the parser for malformed text.
STATEMENT_BLOCK_ROWS = 20_000  # A statement's entries are turned into columns so many at a time.
STATEMENT_BLOCK_CHARACTERS = 2**18  # A statement that is not XML is read so much at a time.
MIN_ROWS_PER_ARROW_CHUNK = 2_000  # Shorter pieces of a column are joined, since each slows every later step.
STREAM_CHUNK_ROWS = 50_000  # Polars reads several chunks ahead of a stream, so each must be small.
UNBROKEN_FROM_LINKS = 1_000  # Where so many running balances in a row hold, other readings of them are not followed.
SAMPLE_THRICE_FROM_ROWS = 200_000  # A file this long is sampled at its middle and end too, to estimate its size.

# Searches for matches.
CANDIDATE_STRETCH = 8_192
TOKEN_SLICE_ROWS = 16_384
TOKEN_SLICE_TOKENS = 131_072
PAIR_SLICE_PAIRS = 32_768
SUBSET_SUMS_AT_A_TIME = 200_000

# One-off runs.
DRAW_CHUNK_ROWS = 125_000  # A query of unknown size is read at least so many rows at a time, until memory is full.
STREAM_RESULT_FROM_ROWS = 100_000  # For fewer rows, starting Polars' streaming engine takes longer than the work.
MIN_STEP_BYTES = 32 * 10**6  # Smaller steps would save nothing beside the memory of Python and its libraries.
OUTPUT_ROW_GROUP_ROWS = 50_000  # A sink queues several row groups, so each must be small.
CASE_SLICE_ROWS = 131_072  # So many unmatched rows are grouped into cases at a time.
TOTALS_ROWS_AT_A_TIME = 500_000  # The totals of partitions are added up whenever they pass this many rows.

# Stores.
SEGMENT_ROWS = 2**20
SEGMENT_ROW_GROUP_ROWS = 2**14  # The least that can be read from a segment, and so the cost of one lookup.
SMALL_SEGMENT_ROWS = 50_000
COMPACT_FROM_SMALL_SEGMENTS = 16
INDEX_FILE_ROWS = 2**24  # At most 2**24, since an index entry has 24 bits for a row's place.
INDEX_BLOCK_ROWS = 512  # The least that can be read from an index file: one page of memory.
INDEX_BLOCKS_AT_A_TIME = 256  # So many stay in the processor's cache between their check and their search.
INDEX_FILTER_FROM_ROWS = 2**19  # A smaller index file is soon merged into another, before a filter would have paid.
FILTER_SLICE_ROWS = 2**15
LARGE_INDEX_MERGE_BYTES = 2**24  # After a merge this large, the table's other indexes wait for the next run.
LARGE_LOAD_ROWS = 2**22  # A run that writes so many entries leaves no compaction or merge for the next.
PATCH_FROM_BYTES = 2**14  # The past keeps a smaller frame of totals or controls whole.
PATCH_CHAIN_COMMITS = 32  # It keeps every frame whole once in so many commits.

# Outputs.
EXPORT_BATCH_ROWS = 100_000  # A database is sent so many rows, or keys to delete, at a time.
STORE_CASE_ROWS_AT_A_TIME = 200_000  # A store with more unmatched rows groups them into cases a part at a time.
OUTPUT_PART_ROWS = 2**16  # In a store's output folder, one changed match has at most so many rows written again.

# Reports and alerts.
ALERT_ROWS_AT_A_TIME = 2_000_000  # More open rows than this are summed into cases in several passes.
DIAGNOSE_ALL_OPEN_UP_TO_ROWS = 200_000  # A store with more open rows has only its last days searched for gaps.
WORKBOOK_SLICE_ROWS = 20_000
