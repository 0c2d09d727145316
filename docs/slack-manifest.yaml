# Paste this at https://api.slack.com/apps under "Create New App", "From a manifest".
display_information:
  name: blindspot
  description: Alerts when row-level security hides jobs from a queue worker
features:
  bot_user:
    display_name: blindspot
oauth_config:
  scopes:
    bot:
      - chat:write # post and edit alerts
      # Only to find a post whose acknowledgement was lost, in channels that the
      # app was invited to. Keep the one for your kind of channel.
      - channels:history # public
      - groups:history # private
settings:
  token_rotation_enabled: false
