"""A value for every size in `recon.tuning` that sends a few hundred rows down the path of millions."""

from recon import tuning

TINY = {
    "PARALLEL_FROM_ROWS": 1,
    "MIN_SLICE_ROWS": 8,
    "MAX_SLICE_ROWS": 40,
    "PARALLEL_SORT_FROM_ROWS": 32,
    "KEY_SLICE_ROWS": 30,
    "HASH_FROM_ROWS": 0,
    "CARDINALITY_SAMPLE_ROWS": 10,
    "AMOUNT_SLICE_ROWS": 7,
    "SMALL_TEXT_FILE_BYTES": 64,
    "TEXT_GROUP_BYTES": 100,
    "LENIENT_CHUNK_ROWS": 3,
    "STATEMENT_BLOCK_ROWS": 3,
    "STATEMENT_BLOCK_CHARACTERS": 50,
    "MIN_ROWS_PER_ARROW_CHUNK": 2,
    "STREAM_CHUNK_ROWS": 25,
    "UNBROKEN_FROM_LINKS": 3,
    "SAMPLE_THRICE_FROM_ROWS": 10,
    "CANDIDATE_STRETCH": 7,
    "TOKEN_SLICE_ROWS": 11,
    "TOKEN_SLICE_TOKENS": 40,
    "PAIR_SLICE_PAIRS": 200,
    "SUBSET_SUMS_AT_A_TIME": 50,
    "DRAW_CHUNK_ROWS": 60,
    "STREAM_RESULT_FROM_ROWS": 0,
    "MIN_STEP_BYTES": 500_000,
    "OUTPUT_ROW_GROUP_ROWS": 16,
    "CASE_SLICE_ROWS": 20,
    "TOTALS_ROWS_AT_A_TIME": 5,
    "SEGMENT_ROWS": 16,
    "SEGMENT_ROW_GROUP_ROWS": 4,
    "SMALL_SEGMENT_ROWS": 6,
    "COMPACT_FROM_SMALL_SEGMENTS": 3,
    "INDEX_FILE_ROWS": 64,
    "INDEX_BLOCK_ROWS": 5,
    "INDEX_BLOCKS_AT_A_TIME": 3,
    "INDEX_FILTER_FROM_ROWS": 10,
    "FILTER_SLICE_ROWS": 24,
    "LARGE_INDEX_MERGE_BYTES": 128,
    "LARGE_LOAD_ROWS": 40,
    "EXPORT_BATCH_ROWS": 7,
    "OUTPUT_PART_ROWS": 5,
    "ALERT_ROWS_AT_A_TIME": 15,
    "DIAGNOSE_ALL_OPEN_UP_TO_ROWS": 5,
    "WORKBOOK_SLICE_ROWS": 3,
}


def make_thresholds_tiny(monkeypatch):
    for name, size in TINY.items():
        monkeypatch.setattr(tuning, name, size)
