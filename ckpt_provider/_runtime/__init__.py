"""What operators, sensors and triggers need from Airflow: connections, XComs and the worker's event loop."""
