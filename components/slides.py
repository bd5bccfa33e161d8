"""The components that assess a sheet of whole-slide cases. Names of cases and slides stay in the store."""

from kfp.dsl import Dataset, Output

from oncoflow.components.base import component


@component
def list_cases(study: str, store: str, model: str, sheet: str, tile_microns: float) -> list:
    """Read the sheet, and pin the model version. Returns the numbers of the shards that the cases are split into."""
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import cases

    with step_context("List cases", locals()) as step:
        count = cases.list_cases(step.store, model, sheet, tile_microns or None)
        # On a cluster, KFP gives a loop the items of an untyped list as strings.
        return [str(shard) for shard in range(min(count, cases.MAX_SHARDS))]


@component
def assess_cases(store: str, shard: str) -> None:
    """Assess one shard's cases. If one fails, the table says why."""
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import cases

    with step_context(f"Case {int(shard) + 1}", locals()) as step:
        cases.assess_shard(step.store, int(shard))


@component
def tabulate_cases(study: str, store: str, table: Output[Dataset]) -> None:
    """Write one table of all cases into the store."""
    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context, write_result
    from oncoflow.steps import StepResult, cases

    with step_context("Tabulate cases", locals()) as step:
        batch = cases.CaseList.get(step.store, run := runs.current_run())
        assert batch
        text, failures = cases.table(step.store, run, batch)
        step.store.build(f"cases/{run}", lambda folder: (folder / cases.TABLE).write_bytes(text.encode()))
        write_result(
            table, StepResult(f"cases/{run}", {"cases": len(batch.cases), "failed": failures, "model": batch.model})
        )
    runs.record_outcome(step.store, runs.RunOutcome(study=step.study.name, lineage=step_of(table)))
