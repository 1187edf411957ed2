"""Questions about videos, their features and their subtitles."""
