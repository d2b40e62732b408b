"""The keys of XComs that others than their task read. Every Airflow process loads this, so it imports nothing."""

LIVE_WORK = "live_work"
"""The XCom in which a task keeps its trigger's class and arguments, for as long as it may have jobs."""
CANCEL_WITH = "cancel_with:"
"""With another task's id, the XCom that holds the same for a job to be cancelled if that task is given up."""
FAILURE = "failure"
"""The XCom whose ``message`` says why a task failed, if that was one of our errors."""
