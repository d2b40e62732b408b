"""The trigger forms of the ready DAGs, and what turns their fields into arguments."""
