-- MySQL dump 10.13  Distrib 9.7.1, for Linux (x86_64)
--
-- Host: 127.0.0.1    Database: shop
-- ------------------------------------------------------
-- Server version	9.6.0

/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!50503 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;

--
-- Table structure for table `items`
--

DROP TABLE IF EXISTS `items`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `items` (
  `id` int NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `items`
--

LOCK TABLES `items` WRITE;
/*!40000 ALTER TABLE `items` DISABLE KEYS */;
INSERT INTO `items` VALUES (1);
/*!40000 ALTER TABLE `items` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_inbox`
--

DROP TABLE IF EXISTS `surehop_inbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox` (
  `consumer` varbinary(255) NOT NULL,
  `message_key` varbinary(255) NOT NULL,
  `handled_at` datetime(6) NOT NULL,
  PRIMARY KEY (`consumer`,`message_key`),
  KEY `by_age` (`consumer`,`handled_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox`
--

LOCK TABLES `surehop_inbox` WRITE;
/*!40000 ALTER TABLE `surehop_inbox` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_inbox` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_inbox_held`
--

DROP TABLE IF EXISTS `surehop_inbox_held`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox_held` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `queue_hash` bigint NOT NULL,
  `key_hash` bigint NOT NULL,
  `copy_hash` bigint NOT NULL,
  `envelope` longblob NOT NULL,
  `body` longblob NOT NULL,
  `held_at` bigint NOT NULL,
  `state` varchar(16) NOT NULL,
  `due_at` bigint DEFAULT NULL,
  `retries` bigint NOT NULL,
  `postponed_at` bigint DEFAULT NULL,
  `runner` bigint DEFAULT NULL,
  `starts` bigint NOT NULL DEFAULT '0',
  `vhost` text NOT NULL,
  `queue` text NOT NULL,
  `ordering_key` text NOT NULL,
  `message_id` text NOT NULL,
  `reason` text,
  PRIMARY KEY (`id`),
  UNIQUE KEY `by_copy` (`queue_hash`,`key_hash`,`copy_hash`),
  KEY `by_key` (`queue_hash`,`key_hash`,`id`),
  KEY `by_due` (`queue_hash`,`state`,`due_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox_held`
--

LOCK TABLES `surehop_inbox_held` WRITE;
/*!40000 ALTER TABLE `surehop_inbox_held` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_inbox_held` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_inbox_sagas`
--

DROP TABLE IF EXISTS `surehop_inbox_sagas`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox_sagas` (
  `saga` varbinary(255) NOT NULL,
  `saga_key` varbinary(255) NOT NULL,
  `state` mediumtext,
  `version` bigint NOT NULL,
  `timer_key` varchar(255) NOT NULL,
  `started_at` bigint NOT NULL,
  `changed_at` bigint NOT NULL,
  `completed_at` bigint DEFAULT NULL,
  PRIMARY KEY (`saga`,`saga_key`),
  KEY `by_age` (`saga`,`completed_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_inbox_sagas`
--

LOCK TABLES `surehop_inbox_sagas` WRITE;
/*!40000 ALTER TABLE `surehop_inbox_sagas` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_inbox_sagas` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox`
--

DROP TABLE IF EXISTS `surehop_outbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `message_id` varchar(255) NOT NULL DEFAULT (uuid()),
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext,
  `properties` text,
  `mandatory` tinyint(1) NOT NULL DEFAULT '1',
  `ordering_key` varchar(255) DEFAULT NULL,
  `deliver_at` datetime(6) DEFAULT NULL,
  `timer_key` varbinary(1020) DEFAULT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `state` enum('pending','taken','retrying','deferred','held','parked') NOT NULL DEFAULT 'pending',
  `attempts` int NOT NULL DEFAULT '0',
  `last_error` text,
  `key_hash` bigint DEFAULT NULL,
  `waits_for` bigint NOT NULL DEFAULT '0',
  `size` bigint GENERATED ALWAYS AS (((length(`body`) + coalesce(length(`headers`),0)) + coalesce(length(`properties`),0))) STORED,
  `timer_id` varbinary(1020) GENERATED ALWAYS AS (if((`deliver_at` is null),NULL,`message_id`)) STORED,
  PRIMARY KEY (`id`),
  KEY `by_state` (`state`,`waits_for`,`deliver_at`,`id`,`size`),
  KEY `by_key` (`key_hash`,`id`),
  KEY `by_timer_id` (`timer_id`),
  KEY `by_timer_key` (`timer_key`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox`
--

LOCK TABLES `surehop_outbox` WRITE;
/*!40000 ALTER TABLE `surehop_outbox` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_backfills`
--

DROP TABLE IF EXISTS `surehop_outbox_backfills`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_backfills` (
  `name` varbinary(600) NOT NULL,
  `started_at` bigint NOT NULL,
  `conditions` mediumtext NOT NULL,
  `rate` bigint DEFAULT NULL,
  `state` mediumtext NOT NULL,
  `key_range` mediumtext,
  `rows_read` bigint NOT NULL DEFAULT '0',
  `rows_sent` bigint NOT NULL DEFAULT '0',
  `estimate` bigint NOT NULL,
  `marks` bigint NOT NULL DEFAULT '0',
  `waits_for` mediumtext,
  `problem` mediumtext,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_backfills`
--

LOCK TABLES `surehop_outbox_backfills` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_backfills` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_backfills` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_fired`
--

DROP TABLE IF EXISTS `surehop_outbox_fired`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_fired` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `timer_key` varbinary(1020) NOT NULL,
  `fired_at` bigint NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_key` (`timer_key`),
  KEY `by_age` (`fired_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_fired`
--

LOCK TABLES `surehop_outbox_fired` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_fired` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_fired` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_lease`
--

DROP TABLE IF EXISTS `surehop_outbox_lease`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_lease` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `holder` text NOT NULL,
  `expires_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_lease`
--

LOCK TABLES `surehop_outbox_lease` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_lease` DISABLE KEYS */;
INSERT INTO `surehop_outbox_lease` VALUES (1,1798914529745546,'outbox-relay surehop_outbox (pid 975)','2027-01-02 18:28:51.054658');
/*!40000 ALTER TABLE `surehop_outbox_lease` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_log`
--

DROP TABLE IF EXISTS `surehop_outbox_log`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_log` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `origin` text NOT NULL,
  `captured` mediumtext NOT NULL,
  `resume_at` bigint NOT NULL,
  `last_change` text NOT NULL,
  `read_up_to` datetime(6) NOT NULL,
  `stopped` mediumtext,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_log`
--

LOCK TABLES `surehop_outbox_log` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_log` DISABLE KEYS */;
INSERT INTO `surehop_outbox_log` VALUES (1,1798914529745546,'server_uuid e5b3be4f-06d7-11f2-8120-02fc00000001','[{\"name\":\"items\",\"schema\":\"shop\",\"since\":12911545700}]',12911584731,'{\"gtids\":\"e5b3be4f06d711f2812002fc00000001:1-11275\",\"row\":0,\"step\":2,\"transaction\":12911555856}','2027-01-02 18:28:48.760624',NULL);
/*!40000 ALTER TABLE `surehop_outbox_log` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_schedules`
--

DROP TABLE IF EXISTS `surehop_outbox_schedules`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schedules` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `name` varbinary(200) NOT NULL,
  `cron` varchar(255) DEFAULT NULL,
  `zone` varchar(255) NOT NULL DEFAULT 'UTC',
  `every_ms` bigint DEFAULT NULL,
  `catch_up` bigint NOT NULL DEFAULT '1',
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext,
  `properties` mediumtext,
  `mandatory` tinyint(1) NOT NULL DEFAULT '1',
  `ordering_key` varchar(255) DEFAULT NULL,
  `paused` tinyint(1) NOT NULL DEFAULT '0',
  `run_at` bigint DEFAULT NULL,
  `version` bigint NOT NULL DEFAULT '0',
  `look_at` bigint DEFAULT '0',
  `timing_hash` bigint DEFAULT NULL,
  `whole_hash` bigint DEFAULT NULL,
  `last_run` bigint DEFAULT NULL,
  `timed_since` bigint NOT NULL DEFAULT (timestampdiff(MICROSECOND,TIMESTAMP'1970-01-01 00:00:00',utc_timestamp(6))),
  `done_until` bigint NOT NULL DEFAULT (timestampdiff(MICROSECOND,TIMESTAMP'1970-01-01 00:00:00',utc_timestamp(6))),
  PRIMARY KEY (`id`),
  UNIQUE KEY `name` (`name`),
  KEY `by_look` (`look_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_schedules`
--

LOCK TABLES `surehop_outbox_schedules` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schedules` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_schedules` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_schema`
--

DROP TABLE IF EXISTS `surehop_outbox_schema`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schema` (
  `version` int NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_schema`
--

LOCK TABLES `surehop_outbox_schema` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schema` DISABLE KEYS */;
INSERT INTO `surehop_outbox_schema` VALUES (1),(2);
/*!40000 ALTER TABLE `surehop_outbox_schema` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_sent`
--

DROP TABLE IF EXISTS `surehop_outbox_sent`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `message_id` varbinary(1020) NOT NULL,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `sent_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_message_id` (`message_id`),
  KEY `by_sent_at` (`sent_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_sent`
--

LOCK TABLES `surehop_outbox_sent` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_sent` ENABLE KEYS */;
UNLOCK TABLES;

--
-- Table structure for table `surehop_outbox_sent_keys`
--

DROP TABLE IF EXISTS `surehop_outbox_sent_keys`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent_keys` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `name` varbinary(1020) NOT NULL,
  `message_id` varbinary(1020) NOT NULL,
  `sent_at` bigint NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_name` (`name`,`sent_at`),
  KEY `by_age` (`sent_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

--
-- Dumping data for table `surehop_outbox_sent_keys`
--

LOCK TABLES `surehop_outbox_sent_keys` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent_keys` DISABLE KEYS */;
/*!40000 ALTER TABLE `surehop_outbox_sent_keys` ENABLE KEYS */;
UNLOCK TABLES;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;

/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;

-- Dump completed on 2027-01-02 18:28:52
