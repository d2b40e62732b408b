"""All that looks, decides and acts. It knows nothing of Airflow, and is private."""
