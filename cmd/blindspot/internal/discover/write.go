package discover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// CheckFree returns an error if anything is at path, so that init can fail before it reads the database.
func CheckFree(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return occupied(path)
	}
	return nil
}

func occupied(path string) error {
	return fmt.Errorf("%s exists, and init never overwrites a file; name another with --config, or use --print for just the SQL", path)
}

// Write creates the configuration file. It leaves alone whatever is at path already.
func (s *Survey) Write(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return occupied(path)
	}
	if err != nil {
		return fmt.Errorf("%w; with --config, name a file in a directory that you can write to", err)
	}
	_, err = file.WriteString(s.Config())
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
