"""Files that mcjax writes and reads back. Only `migrations` knows of an older format."""
