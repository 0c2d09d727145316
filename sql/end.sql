PERFORM set_config('lock_timeout', own_lock_timeout, true);
PERFORM set_config('search_path', own_search_path, true);
