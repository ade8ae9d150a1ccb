"""The LightningModule, the DataModule and all that keeps a run going."""
