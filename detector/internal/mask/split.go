package mask

import "github.com/blindspot-pg/blindspot/internal/sqltoken"

// Split cuts SQL into the texts of its tokens, without spaces and comments.
func Split(text string) (parts []string) {
	for _, t := range sqltoken.Code(text) {
		parts = append(parts, t.Text)
	}
	return parts
}
