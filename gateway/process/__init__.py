"""What a long-running process needs: logs, supervised tasks, alarms and a state folder."""
