"""The rules that decide a call, in a frozen folder for each version."""
