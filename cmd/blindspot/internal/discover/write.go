package discover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Write creates the configuration file. It leaves alone whatever is at path already.
func (s *Survey) Write(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and init never overwrites a file; name another with --config", path)
	}
	if err != nil {
		return fmt.Errorf("%w; with --config, name a file in a directory that you can write to", err)
	}
	_, err = file.WriteString(s.File())
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
