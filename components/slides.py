"""The components that measure percent necrosis for many cases. A case is one patient's whole-slide images.

A CSV or Excel sheet lists the cases. Their names may identify patients, so they are kept out of KFP's metadata.
"""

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
    """Run the model over the slides of one shard's cases. If one fails, the table says why."""
    from oncoflow.components.runtime import step_context
    from oncoflow.steps import cases

    with step_context(f"Case shard {int(shard) + 1}", locals()) as step:
        cases.assess_shard(step.store, int(shard))


@component
def tabulate_cases(study: str, store: str, table: Output[Dataset]) -> None:
    """Write one table of all cases into the store."""
    from oncoflow.audit import runs
    from oncoflow.components.lineage import step_of
    from oncoflow.components.runtime import step_context, write_result
    from oncoflow.steps import StepResult, cases

    with step_context("Tabulate cases", locals()) as step:
        case_list = cases.CaseList.get(step.store, run := runs.current_run())
        assert case_list
        text, failures = cases.table(step.store, run, case_list)
        step.store.build(f"cases/{run}", lambda folder: (folder / cases.TABLE).write_bytes(text.encode()))
        write_result(
            table,
            StepResult(f"cases/{run}", {"cases": len(case_list.cases), "failed": failures, "model": case_list.model}),
        )
    runs.record_outcome(step.store, runs.RunOutcome(study=step.study.name, lineage=step_of(table)))
