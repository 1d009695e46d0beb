"""Where workers and merge stages run. An executor only places them, and carries their messages."""
