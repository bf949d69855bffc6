"""SDV 2 takes and returns dicts of tables. This gives it `fit(table)` and `sample(n)`."""


def metadata_of(table):
    from sdv.metadata import Metadata

    return Metadata.detect_from_dataframes({"table": table}, infer_keys=None)


class Sdv:
    def __init__(self, synthesizer, **options):
        from sdv import single_table

        self.kind, self.options = getattr(single_table, synthesizer), options

    def fit(self, table):
        self.model = self.kind(metadata_of(table), **self.options)
        self.model.fit({"table": table})
        return self

    def sample(self, n):
        return self.model.sample(n)["table"]
