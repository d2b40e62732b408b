"""
The agent: the Python program that Airflow sends over SSH to the login node, and whose functions it then calls.

These modules are sent over the connection and never installed. They use the standard library alone and
must run on Python 3.6, which RHEL 8 and SLES 15 login nodes have.
"""
