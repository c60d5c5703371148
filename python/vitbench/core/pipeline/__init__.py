"""The steps from planned cases to a result: export, launch, observe and judge."""
