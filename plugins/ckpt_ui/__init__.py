"""The tabs in Airflow's UI."""
