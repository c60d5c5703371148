"""What every feature builds on. docs/architecture.md describes each part."""
