"""The project file, and the graph of assets that it describes.

Start with `asset_graph.AssetGraph`. `project_file` reads and checks the YAML that it is made from.
"""
