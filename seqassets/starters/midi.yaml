pipelines:
  midi:
    source:
      # Short songs made by seeded code. Name your own folder, zip, tar or Parquet file instead.
      path: data/synthetic_songs
      format: midi
      # Small, so that the sample has several shards. Leave it out for real data (1_000).
      shard_rows: 25
    stages:
      # One row a piece. A file that cannot be read is set aside, with the reason.
      pieces:
        use: parse_midi
        # The files' bytes stay in midi/raw.
        drop: [music]
      # Copies of a song share a notes_hash, so they land in one split.
      # Fresh batches: seqassets.midi.MidiBatches(project.asset("midi/splits"), "train")
      splits:
        use: split
        splits: {train: 0.8, valid: 0.1, test: 0.1}
        group_by: notes_hash
      # The first of those same batches, stored. The other encoders are prism and expressive.
      batches:
        use: midi_batches
        encoder: yellow
        seed: 0
        batch_size: 32
        batches: {train: 20, valid: 2, test: 2}
