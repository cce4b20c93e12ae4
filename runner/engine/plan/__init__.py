"""The logical plan and the interfaces of its operators."""
