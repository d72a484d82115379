"""Files to Snapshots, or to facts about ranks: one reader for each format."""
