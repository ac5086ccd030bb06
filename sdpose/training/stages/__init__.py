"""Training stages. Each pairs a network with its data source and losses."""
