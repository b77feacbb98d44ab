"""From a T1 scan of a head to its brain and tissues. Only this package knows any anatomy."""
