"""What the writing half and the reading half share: the log's keys, its values and the statistics."""
